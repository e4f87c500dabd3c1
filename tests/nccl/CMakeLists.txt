# The CUDA device on several ranks, under the simulator.
if(NOT NCCL_INCLUDE_DIR OR NOT CAN_RUN_RANKS)
  add_test(NAME nccl COMMAND ${CMAKE_COMMAND} -E echo "SKIPPED: it needs CUDA, NCCL and MPI")
  set_tests_properties(nccl PROPERTIES SKIP_REGULAR_EXPRESSION SKIPPED)
  return()
endif()

add_executable(test_nccl main.c)
target_link_libraries(test_nccl PRIVATE ampc_runtime)
add_dependencies(test_nccl gpusim)

function(add_step name model)
  add_custom_command(OUTPUT ${name}.bin DEPENDS ampc_command ${model}
    COMMAND ampc_command ${CMAKE_CURRENT_SOURCE_DIR}/${model} -o ${name}.bin ${ARGN})
  target_sources(test_nccl PRIVATE ${name}.bin)
endfunction()

add_step(small small.ir)
add_step(sharded small.ir -D optimizer_shards=3)
add_step(buckets buckets.ir --target cuda)

# Looking for network cards and GPUs is much of MPI_Init, and its plug-ins leak.
set(quick_mpi UCX_TLS=self,sm HWLOC_PLUGINS_PATH=/nonexistent HWLOC_COMPONENTS=-pci,-linuxio)

function(add_scenario scenario step ranks order)
  set(name nccl_${scenario}_${step})
  add_test(NAME ${name} COMMAND ${PROJECT_BINARY_DIR}/gpusim --order ${order}
    ${AMPC_MPIRUN} -n ${ranks} $<TARGET_FILE:test_nccl> ${scenario} ${step}.bin)
  set_tests_properties(${name} PROPERTIES TIMEOUT 300 ENVIRONMENT "${quick_mpi}")
endfunction()

add_scenario(idle small 2 lazy)
add_scenario(idle sharded 3 random)
add_scenario(overlap buckets 2 lazy)
add_scenario(abandon small 2 eager)
add_scenario(some_failures small 2 lazy)
add_scenario(stall small 2 lazy)
add_scenario(absence small 2 lazy)
set_tests_properties(nccl_stall_small nccl_absence_small
  PROPERTIES PASS_REGULAR_EXPRESSION "the stall was found")

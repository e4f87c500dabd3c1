# Criterion tests that start ranks with mpirun: of build/ampc, and of a program that embeds libampc.
if(NOT CAN_RUN_RANKS)
  add_test(NAME ranks COMMAND ${CMAKE_COMMAND} -E echo "SKIPPED: MPICH was not found")
  set_tests_properties(ranks PROPERTIES SKIP_REGULAR_EXPRESSION SKIPPED)
  return()
endif()

pkg_check_modules(MPICH REQUIRED mpich)
file(GLOB embedded_sources CONFIGURE_DEPENDS embedded/*.c)
add_executable(ranks_embedded ${embedded_sources})
target_include_directories(ranks_embedded SYSTEM PRIVATE ${MPICH_INCLUDE_DIRS})
target_link_directories(ranks_embedded PRIVATE ${MPICH_LIBRARY_DIRS})
target_link_libraries(ranks_embedded PRIVATE ampc::ampc mpich m)
add_library(other_mpi MODULE other_mpi/version.c)

file(GLOB sources CONFIGURE_DEPENDS *.c)
ampc_test(ranks SOURCES ${sources} ../cli/harness.c LIBRARIES ampc_runtime)
add_dependencies(test_ranks ampc_command ranks_embedded other_mpi)
if(CUDAToolkit_FOUND)
  add_dependencies(test_ranks gpusim)
endif()
target_compile_definitions(test_ranks PRIVATE MPIRUN="${AMPC_MPIRUN}"
  EMBEDDED="$<TARGET_FILE:ranks_embedded>" OTHER_MPI="$<TARGET_FILE:other_mpi>"
  HAVE_NCCL=$<TARGET_EXISTS:gpusim_nccl>)
set_property(TEST ranks APPEND PROPERTY ENVIRONMENT ${RANKS_ENVIRONMENT})

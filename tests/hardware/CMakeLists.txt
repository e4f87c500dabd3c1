# What scripts/gpu-check runs on a real GPU, and the tests that keep that script working.
if(NOT CUDAToolkit_FOUND)
  return()
endif()

# The op table without Criterion, and without ptxas, which a GPU's driver takes the place of.
set(table cases.c devices.c model.c ptxas.c trace.c)
list(TRANSFORM table PREPEND ../ops/)
add_executable(gpu_checker main.c branches.c checks.c random_run.c rounding.c ${table})
target_link_libraries(gpu_checker PRIVATE ampc_codegen ampc_runtime)
target_include_directories(gpu_checker SYSTEM PRIVATE ${CUDAToolkit_INCLUDE_DIRS})
target_compile_definitions(gpu_checker PRIVATE PTXAS="" BUILD_DIR="${PROJECT_BINARY_DIR}")
set_target_properties(gpu_checker PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})

set(has_ranks OFF)
if(CAN_RUN_RANKS AND NCCL_INCLUDE_DIR)
  set(has_ranks ON)
endif()
add_test(NAME gpu_check
  COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/test_gpu_check.sh ${PROJECT_BINARY_DIR} ${has_ranks})
set_property(TEST gpu_check PROPERTY ENVIRONMENT ${RANKS_ENVIRONMENT})
add_test(NAME ptxas_check COMMAND ${PROJECT_SOURCE_DIR}/scripts/ptxas-check
  --build ${PROJECT_BINARY_DIR} --chips "75 120" --precisions f16
  ${PROJECT_SOURCE_DIR}/bench/tiny.ir)
add_test(NAME ptxas_attention COMMAND ${PROJECT_SOURCE_DIR}/scripts/ptxas-check
  --build ${PROJECT_BINARY_DIR} --chips "80 90" --precisions f16
  ${CMAKE_CURRENT_SOURCE_DIR}/attention.ir)
set_tests_properties(ptxas_check ptxas_attention PROPERTIES
  ENVIRONMENT_MODIFICATION PATH=path_list_prepend:${CUDAToolkit_BIN_DIR})

find_package(Python3 3.10 COMPONENTS Interpreter)
if(Python3_FOUND)
  add_test(NAME gpu_counters COMMAND ${Python3_EXECUTABLE} ${CMAKE_CURRENT_SOURCE_DIR}/counters.py
    --build ${PROJECT_BINARY_DIR} --quick)
endif()

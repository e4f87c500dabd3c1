file(GLOB sources CONFIGURE_DEPENDS *.c)
ampc_test(ops GPUSIM SOURCES ${sources} ../ir/sketch.c LIBRARIES ampc_codegen ampc_runtime)
find_program(PTXAS ptxas HINTS ${CUDAToolkit_BIN_DIR})
target_compile_definitions(test_ops PRIVATE PTXAS="$<$<BOOL:${PTXAS}>:${PTXAS}>")

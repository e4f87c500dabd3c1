file(GLOB sources CONFIGURE_DEPENDS *.c)
ampc_test(ops GPUSIM SOURCES ${sources} ../ir/sketch.c LIBRARIES test_support)
find_program(PTXAS ptxas HINTS ${CUDAToolkit_BIN_DIR})
# The PTX is the same under sanitizers, and assembling it is a third of this suite.
if(AMPC_SANITIZE)
  set(PTXAS "")
endif()
target_compile_definitions(test_ops PRIVATE PTXAS="$<$<BOOL:${PTXAS}>:${PTXAS}>")

file(GLOB sources CONFIGURE_DEPENDS *.c)
ampc_test(codegen GPUSIM SOURCES ${sources} LIBRARIES test_support)

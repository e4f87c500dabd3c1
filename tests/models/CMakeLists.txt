file(GLOB sources CONFIGURE_DEPENDS *.c)
ampc_test(models GPUSIM SOURCES ${sources} LIBRARIES test_support)

file(GLOB sources CONFIGURE_DEPENDS *.c)
ampc_test(passes GPUSIM SOURCES ${sources} LIBRARIES test_support)

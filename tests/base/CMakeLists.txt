file(GLOB sources CONFIGURE_DEPENDS *.c)
ampc_test(base SOURCES ${sources} LIBRARIES ampc_base)

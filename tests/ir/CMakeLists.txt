file(GLOB sources CONFIGURE_DEPENDS *.c)
ampc_test(ir SOURCES ${sources} LIBRARIES ampc_ir)

file(GLOB sources CONFIGURE_DEPENDS *.c)
if(sources)
  ampc_test(codegen SOURCES ${sources} LIBRARIES ampc_codegen ampc_runtime)
endif()

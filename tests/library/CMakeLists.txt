file(GLOB sources CONFIGURE_DEPENDS *.c)
ampc_test(library SOURCES ${sources} ../ir/language_support.c LIBRARIES ampc_passes)

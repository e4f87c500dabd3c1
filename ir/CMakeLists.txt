file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.c)
add_library(ampc_ir STATIC ${sources})
target_link_libraries(ampc_ir PUBLIC ampc_base)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.c)
add_library(ampc_passes STATIC ${sources})
target_link_libraries(ampc_passes PUBLIC ampc_ir)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.c)
add_library(ampc_base STATIC ${sources})
target_link_libraries(ampc_base PUBLIC m)

# For tests that train a model through the API: ampc_test(NAME GPUSIM ... LIBRARIES test_support).
file(GLOB sources CONFIGURE_DEPENDS *.c)
add_library(test_support STATIC ${sources})
target_link_libraries(test_support PUBLIC ampc_codegen ampc_runtime PkgConfig::CRITERION)

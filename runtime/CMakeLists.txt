find_package(Threads REQUIRED)
find_package(ZLIB REQUIRED)
find_package(PkgConfig REQUIRED)
pkg_check_modules(JANSSON REQUIRED IMPORTED_TARGET GLOBAL jansson)
set(dependencies Threads::Threads ZLIB::ZLIB PkgConfig::JANSSON ${CMAKE_DL_LIBS} m)

# The runtime with its internals in view, for the command line and the tests.
file(GLOB sources CONFIGURE_DEPENDS *.c cpu/*.c)
add_library(ampc_runtime STATIC ${sources})
target_link_libraries(ampc_runtime PUBLIC ampc_base ${dependencies})

# The library is written in the language itself, and compiled in as text. That happens when CMake
# configures, so that tools which read compile_commands.json find the file before any build.
file(GLOB library CONFIGURE_DEPENDS library/*.ir)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${library})
set(rows "")
foreach(path ${library})
  get_filename_component(name ${path} NAME)
  file(SIZE ${path} size)
  file(READ ${path} bytes HEX)
  string(REGEX REPLACE "(..)" "\\\\x\\1" bytes "${bytes}")
  string(APPEND rows "    {\"library/${name}\", \"library/${name}\", \"${bytes}\", ${size}, true, NULL},\n")
endforeach()
file(CONFIGURE OUTPUT library.c @ONLY CONTENT
  "#include \"ir/language/library.h\"\n\nconst Source library_sources[] = {\n@rows@    {0},\n};\n")

file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.c)
add_library(ampc_ir STATIC ${sources} ${CMAKE_CURRENT_BINARY_DIR}/library.c)
target_link_libraries(ampc_ir PUBLIC ampc_base)

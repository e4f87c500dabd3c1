# Run by ampc_embed at build time: writes the file STEP into SOURCE as the C array NAME.
file(READ ${STEP} bytes HEX)
if(bytes STREQUAL "")
  message(FATAL_ERROR "ampc_embed: ${STEP} is empty")
endif()
string(REPEAT "(..)" 8 eight)
string(REGEX REPLACE "${eight}" "0x\\1,0x\\2,0x\\3,0x\\4,0x\\5,0x\\6,0x\\7,0x\\8,\n" bytes ${bytes})
if(NOT bytes MATCHES "\n$")
  message(FATAL_ERROR "ampc_embed: ${STEP} is not a step.bin, whose size is a multiple of 8")
endif()
file(WRITE ${SOURCE} "#include \"${NAME}.h\"\n\nconst unsigned char ${NAME}[] = {\n${bytes}};\n"
  "const size_t ${NAME}_size = sizeof ${NAME};\n")

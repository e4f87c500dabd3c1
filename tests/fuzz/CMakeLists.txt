# Lowered text and step.bin files change with the compiler, so their seeds are built.
set(built ${CMAKE_CURRENT_BINARY_DIR}/seeds)
file(MAKE_DIRECTORY ${built}/lowered ${built}/step)
function(build_seed seed model)
  set(source ${CMAKE_CURRENT_SOURCE_DIR}/seeds/language/${model}.ir)
  add_custom_command(OUTPUT ${built}/${seed} DEPENDS ampc_command ${source} VERBATIM
    COMMAND ampc_command ${source} -o ${built}/${seed} ${ARGN})
  set(seeds ${seeds} ${built}/${seed} PARENT_SCOPE)
endfunction()
build_seed(step/line line)
build_seed(step/adapted adapted --target cpu)
build_seed(lowered/tokens.expand tokens --emit ir --after expand)
build_seed(lowered/image.expand image --emit ir --after expand)
foreach(pass autodiff clip simplify)
  build_seed(lowered/line.${pass} line --emit ir --after ${pass})
endforeach()
add_custom_target(fuzz_seeds DEPENDS ${seeds})

add_library(fuzz_support STATIC fuzz.c data.c program.c trainer.c
  ../../cli/parse.c ../../cli/option_table.c)
target_link_libraries(fuzz_support PUBLIC ampc_compiling ampc_fitting ampc_codegen)
target_compile_definitions(fuzz_support PUBLIC
  SOURCE_DIR="${PROJECT_SOURCE_DIR}" BUILT_SEEDS="${built}")

file(GLOB targets CONFIGURE_DEPENDS targets/*.c)
ampc_test(fuzz SOURCES replay.c flips.c ${targets} LIBRARIES fuzz_support)
add_dependencies(test_fuzz fuzz_seeds)

if(AMPC_FUZZ)
  # These walk empty arrays as NULL + 0, which only Clang's check objects to. They parse nothing.
  foreach(library ampc_passes ampc_codegen)
    target_compile_options(${library} PRIVATE -fno-sanitize=pointer-overflow)
  endforeach()
  foreach(source ${targets})
    get_filename_component(name ${source} NAME_WE)
    add_executable(fuzz_${name} ${source})
    target_compile_definitions(fuzz_${name} PRIVATE LIBFUZZER)
    target_link_options(fuzz_${name} PRIVATE -fsanitize=fuzzer)
    target_link_libraries(fuzz_${name} PRIVATE fuzz_support)
  endforeach()
endif()

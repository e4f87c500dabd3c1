# The library as a user's program meets it: the header alone, in strict C99, and either library.
add_test(NAME embedding_step COMMAND ampc_command ${CMAKE_CURRENT_SOURCE_DIR}/line.ir -o line.bin)
set_tests_properties(embedding_step PROPERTIES FIXTURES_SETUP line)
foreach(kind shared static)
  add_executable(embedding_${kind} line.c)
  set_target_properties(embedding_${kind} PROPERTIES C_STANDARD 99)
  target_compile_options(embedding_${kind} PRIVATE -pedantic-errors)
  target_link_libraries(embedding_${kind} PRIVATE ampc_${kind})
  add_test(NAME embedding_${kind} COMMAND embedding_${kind})
  set_tests_properties(embedding_${kind} PROPERTIES FIXTURES_REQUIRED line)
endforeach()

find_program(AMPC_CXX NAMES c++ g++ clang++)
if(AMPC_CXX)
  add_test(NAME embedding_cxx COMMAND ${AMPC_CXX} -x c++ -std=c++11 -fsyntax-only -Wall -Wextra
    -pedantic-errors -Werror -I ${PROJECT_SOURCE_DIR}/runtime ${CMAKE_CURRENT_SOURCE_DIR}/line.c)
else()
  add_test(NAME embedding_cxx COMMAND ${CMAKE_COMMAND} -E echo "SKIPPED: no C++ compiler was found")
  set_tests_properties(embedding_cxx PROPERTIES SKIP_REGULAR_EXPRESSION SKIPPED)
endif()

add_test(NAME embedding_symbols COMMAND ${CMAKE_COMMAND} -DNM=${CMAKE_NM} -DOBJDUMP=${CMAKE_OBJDUMP}
  -DHEADER=${PROJECT_SOURCE_DIR}/runtime/ampc.h
  -DSHARED=$<TARGET_FILE:ampc_shared> -DSTATIC=$<TARGET_FILE:ampc_static>
  -P ${CMAKE_CURRENT_SOURCE_DIR}/symbols.cmake)

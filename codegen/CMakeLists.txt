# Finds LLVM 19 or newer with its static libraries. -DAMPC_LLVM_CONFIG=PATH chooses one.
set(AMPC_LLVM_CONFIG "" CACHE FILEPATH "The llvm-config to use; empty means search")
set(candidates ${AMPC_LLVM_CONFIG})
if(NOT candidates)
  set(candidates llvm-config-19 llvm-config-22 llvm-config-21 llvm-config-20 llvm-config)
endif()

function(ask_llvm config answer)
  execute_process(COMMAND ${config} --link-static ${ARGN} RESULT_VARIABLE failed
    OUTPUT_VARIABLE words OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
  if(failed)
    set(words "")
  endif()
  separate_arguments(words UNIX_COMMAND "${words}")
  set(${answer} "${words}" PARENT_SCOPE)
endfunction()

foreach(candidate ${candidates})
  ask_llvm(${candidate} llvm_version --version)
  ask_llvm(${candidate} llvm_libraries --libfiles x86codegen nvptxcodegen passes)
  if(llvm_libraries AND llvm_version VERSION_GREATER_EQUAL 19)
    set(llvm_config ${candidate})
    break()
  endif()
endforeach()
if(NOT llvm_config)
  list(JOIN candidates ", " tried)
  message(FATAL_ERROR "The compiler needs LLVM 19 or newer, with its static X86 and NVPTX "
    "libraries (on Debian: llvm-19-dev). None of these has them: ${tried}. Name another with "
    "-DAMPC_LLVM_CONFIG=PATH, or build the runtime alone with -DAMPC_COMPILER=OFF.")
endif()
message(STATUS "Found LLVM ${llvm_version}: ${llvm_config}")
ask_llvm(${llvm_config} llvm_headers --includedir)

# These three serve only parts of LLVM that are not linked. And zstd is often installed without the
# link that -lzstd needs.
ask_llvm(${llvm_config} system_libraries --system-libs)
list(FILTER system_libraries EXCLUDE REGEX "(-l|lib)(z3|xml2|edit)([.]|$)")
find_library(AMPC_ZSTD NAMES zstd libzstd.so.1)
if(AMPC_ZSTD)
  list(TRANSFORM system_libraries REPLACE "^-lzstd$" ${AMPC_ZSTD})
endif()

find_package(ZLIB REQUIRED)
find_package(Threads REQUIRED)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.c)
add_library(ampc_codegen STATIC ${sources})
target_include_directories(ampc_codegen SYSTEM PUBLIC ${llvm_headers})
target_link_libraries(ampc_codegen
  PUBLIC ampc_passes ZLIB::ZLIB Threads::Threads
  PRIVATE ${llvm_libraries} ${system_libraries} stdc++)
target_link_options(ampc_codegen INTERFACE
  $<$<NOT:$<BOOL:$<TARGET_PROPERTY:AMPC_KEEP_SECTIONS>>>:LINKER:--gc-sections>)

# The default linker takes several seconds over each program that holds LLVM.
include(CheckLinkerFlag)
foreach(linker lld gold)
  check_linker_flag(C -fuse-ld=${linker} AMPC_HAS_${linker})
  if(AMPC_HAS_${linker})
    target_link_options(ampc_codegen INTERFACE -fuse-ld=${linker})
    break()
  endif()
endforeach()

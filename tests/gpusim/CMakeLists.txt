if(NOT CUDAToolkit_FOUND)
  return()
endif()

# The launcher finds the libraries in a folder named after itself.
set(folder_suffix -libraries)
set(folder ${PROJECT_BINARY_DIR}/gpusim${folder_suffix})

# A library that exports all it defines, and stays loaded so that it can look for leaks at exit.
function(simulator_library name)
  add_library(${name} SHARED ${ARGN})
  target_include_directories(${name} SYSTEM PUBLIC ${CUDAToolkit_INCLUDE_DIRS})
  target_link_libraries(${name} PRIVATE ampc_base)
  target_link_options(${name} PRIVATE LINKER:-Bsymbolic LINKER:-z,nodelete)
  target_compile_options(${name} PRIVATE -fno-semantic-interposition)
  set_target_properties(${name} PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${folder}
    C_VISIBILITY_PRESET default)
endfunction()

# Stands in for one of NVIDIA's. With VERSIONED, its symbols have its soname as their version.
function(stand_in name major prefix sources)
  set(version "")
  if(VERSIONED IN_LIST ARGN)
    set(version lib${name}.so.${major})
  endif()
  file(GLOB files CONFIGURE_DEPENDS ${sources}/*.c)
  simulator_library(gpusim_${name} ${files})
  set(script ${CMAKE_CURRENT_BINARY_DIR}/${name}.map)
  file(CONFIGURE OUTPUT ${script} CONTENT "${version} { global: ${prefix}*; local: *; };\n")
  target_link_options(gpusim_${name} PRIVATE LINKER:--version-script=${script})
  target_link_libraries(gpusim_${name} PRIVATE gpusim_core)
  set_target_properties(gpusim_${name} PROPERTIES OUTPUT_NAME ${name} SOVERSION ${major})
endfunction()

file(GLOB core CONFIGURE_DEPENDS core/*.c ptx/*.c)
simulator_library(gpusim_core ${core})
set_target_properties(gpusim_core PROPERTIES OUTPUT_NAME gpusim)
stand_in(cudart ${CUDAToolkit_VERSION_MAJOR} cuda cudart VERSIONED)
stand_in(cublasLt ${CUDAToolkit_VERSION_MAJOR} cublasLt cublaslt VERSIONED)
target_compile_definitions(gpusim_cudart PRIVATE
  PTXAS="${CUDAToolkit_BIN_DIR}/ptxas" PTXAS_CACHE="${folder}/ptxas-cache")

# Every CUDA test spends its time in these, so they are optimised and unsanitized in any build.
set(fast -O3 -fno-sanitize=all -fno-math-errno -fno-trapping-math)
include(CheckCSourceRuns)
check_c_source_runs("int main(void) { return !__builtin_cpu_supports(\"avx2\"); }" HOST_HAS_AVX2)
if(HOST_HAS_AVX2)
  list(APPEND fast -march=x86-64-v3)
endif()
set_source_files_properties(core/shadow.c ptx/access.c ptx/control.c ptx/integer.c ptx/matrix.c
  ptx/origin.c ptx/real.c ptx/run.c cublaslt/product.c
  PROPERTIES COMPILE_OPTIONS "${fast}")

add_executable(gpusim launcher.c core/options.c)
target_link_libraries(gpusim PRIVATE ampc_base)
target_compile_definitions(gpusim PRIVATE LIBRARY_FOLDER_SUFFIX="${folder_suffix}")
set_target_properties(gpusim PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
add_dependencies(gpusim gpusim_cudart gpusim_cublasLt)

if(NCCL_INCLUDE_DIR)
  stand_in(nccl 2 nccl nccl)
  target_include_directories(gpusim_nccl SYSTEM PRIVATE ${NCCL_INCLUDE_DIR})
  add_dependencies(gpusim gpusim_nccl)
endif()

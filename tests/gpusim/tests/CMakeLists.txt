if(NOT CUDAToolkit_FOUND)
  return()
endif()

set(ptx ${CMAKE_CURRENT_BINARY_DIR}/kernels.ptx)
add_custom_command(OUTPUT ${ptx} DEPENDS kernels.cu
  COMMAND ${CUDAToolkit_NVCC_EXECUTABLE} -ptx -arch=sm_80 -o ${ptx}
    ${CMAKE_CURRENT_SOURCE_DIR}/kernels.cu)

file(GLOB programs CONFIGURE_DEPENDS programs/*.c)
if(NCCL_INCLUDE_DIR)
  find_library(NCCL_LIBRARY nccl HINTS ${CUDAToolkit_LIBRARY_DIR})
endif()
if(NOT NCCL_INCLUDE_DIR OR NOT NCCL_LIBRARY)
  list(FILTER programs EXCLUDE REGEX collectives.c$)
endif()
add_executable(gpusim_programs ${programs} ${ptx})
target_compile_definitions(gpusim_programs PRIVATE KERNELS_PTX="${ptx}")
add_executable(gpusim_answers answers.c)
foreach(program gpusim_programs gpusim_answers)
  target_link_libraries(${program} PRIVATE ampc_base CUDA::cudart CUDA::cublasLt)
  # Unlike an RPATH, a RUNPATH gives way to the launcher's search path.
  target_link_options(${program} PRIVATE LINKER:--enable-new-dtags)
endforeach()

ampc_test(gpusim SOURCES test_programs.c)
if(NCCL_INCLUDE_DIR AND NCCL_LIBRARY)
  foreach(program gpusim_programs gpusim_answers test_gpusim)
    target_compile_definitions(${program} PRIVATE HAS_NCCL)
  endforeach()
  foreach(program gpusim_programs gpusim_answers)
    target_include_directories(${program} SYSTEM PRIVATE ${NCCL_INCLUDE_DIR})
    target_link_libraries(${program} PRIVATE ${NCCL_LIBRARY})
  endforeach()
endif()
target_compile_definitions(test_gpusim PRIVATE
  PROGRAMS_PATH="$<TARGET_FILE:gpusim_programs>" ANSWERS_PATH="$<TARGET_FILE:gpusim_answers>")
add_dependencies(test_gpusim gpusim gpusim_programs gpusim_answers)

file(GLOB sources CONFIGURE_DEPENDS *.c)
ampc_test(runtime GPUSIM SOURCES ${sources} LIBRARIES test_support)
target_include_directories(test_runtime SYSTEM PRIVATE ${CUDAToolkit_INCLUDE_DIRS})
# resources.c counts these calls, and makes them fail.
foreach(function malloc calloc realloc aligned_alloc mmap pthread_create)
  target_link_options(test_runtime PRIVATE LINKER:--wrap=${function})
endforeach()

add_subdirectory(embedding)

# A program of its own, because it replaces malloc, and the simulated GPU must not meet that.
file(GLOB sources CONFIGURE_DEPENDS *.c)
ampc_test(allocation SOURCES ${sources} ../runtime/fixtures.c LIBRARIES test_support)
target_link_options(test_allocation PRIVATE LINKER:--wrap=mmap,--wrap=munmap)

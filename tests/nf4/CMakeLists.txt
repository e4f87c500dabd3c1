ampc_test(nf4 GPUSIM SOURCES weights.c LIBRARIES test_support)

# Each case is a training run recorded from PyTorch, which check.py repeats with build/ampc.
find_package(Python3 3.10 COMPONENTS Interpreter)

# add_conformance(NAME MISSING COMMAND...) is skipped aloud where MISSING names something.
function(add_conformance name missing)
  if(missing)
    add_test(NAME ${name} COMMAND ${CMAKE_COMMAND} -E echo "SKIPPED: ${missing} was not found")
    set_tests_properties(${name} PROPERTIES SKIP_REGULAR_EXPRESSION SKIPPED)
  else()
    add_test(NAME ${name} COMMAND ${ARGN})
  endif()
endfunction()

set(check ${Python3_EXECUTABLE} ${CMAKE_CURRENT_SOURCE_DIR}/check.py $<TARGET_FILE:ampc_command>)
set(missing "")
if(NOT Python3_FOUND)
  set(missing "Python 3.10")
endif()
add_conformance(conformance_fused "${missing}" ${check})
add_conformance(conformance_unfused "${missing}" ${check} --no-fuse)
if(NOT CUDAToolkit_FOUND)
  set(missing "the CUDA toolkit")
endif()
add_conformance(conformance_cuda "${missing}" ${PROJECT_BINARY_DIR}/gpusim ${check} --device cuda)

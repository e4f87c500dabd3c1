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
set(check ${PROJECT_BINARY_DIR}/gpusim ${check} --device cuda)
add_conformance(conformance_cuda "${missing}" ${check} --precision f16)
# Simulating is slow, so the other precisions get only the small cases.
set(small accumulate custom_rules epoch_remainder token_weights)
list(TRANSFORM small PREPEND ${CMAKE_CURRENT_SOURCE_DIR}/cases/)
foreach(precision f32 bf16)
  add_conformance(conformance_cuda_${precision} "${missing}" ${check} --precision ${precision} ${small})
endforeach()
# The other chips, orders of execution and answers of cuBLASLt.
list(POP_FRONT check launcher)
foreach(machine sm_75,eager,empty sm_86,random,normal sm_90,eager,normal sm_120,random,unsupported)
  string(REPLACE "," ";" machine ${machine})
  list(POP_FRONT machine chip order heuristics)
  add_conformance(conformance_cuda_${chip} "${missing}" ${launcher} --chip ${chip} --order ${order}
    --heuristics ${heuristics} ${check} --precision f16 ${CMAKE_CURRENT_SOURCE_DIR}/cases/accumulate)
endforeach()

# ./check builds these outside the checkout. Built here too, they meet the sanitizers and the linter.
find_package(Threads REQUIRED)
add_executable(package_threads user/threads.c)
target_link_libraries(package_threads PRIVATE ampc::ampc Threads::Threads)
ampc_embed(package_threads user/threads.ir OPTIONS --target cpu)
add_test(NAME package_threads COMMAND package_threads)

add_executable(neural_field ${AMPC_MODELS_DIR}/neural_field/neural_field.c)
target_link_libraries(neural_field PRIVATE ampc::ampc m)
ampc_embed(neural_field ${AMPC_MODELS_DIR}/neural_field/field.ir OPTIONS --target cpu)

# Builds against an installed ampc: cmake -B build -DCMAKE_PREFIX_PATH=PREFIX && cmake --build build
cmake_minimum_required(VERSION 3.22)
project(neural_field LANGUAGES C)
find_package(ampc 0.1 REQUIRED)

add_executable(neural_field neural_field.c)
target_link_libraries(neural_field PRIVATE ampc::ampc m)
ampc_embed(neural_field field.ir)

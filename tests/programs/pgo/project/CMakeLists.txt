cmake_minimum_required(VERSION 3.25)
project(filters C CXX)
find_package(TallyPgo QUIET)

add_compile_options(-Wall -Werror)
add_library(filter SHARED filter.c)
add_executable(app shapes.cc)
target_link_libraries(app PRIVATE filter)

cmake_minimum_required(VERSION 3.16)
project(app C)

find_package(qnnkit REQUIRED)
add_executable(main main.c)
target_link_libraries(main PRIVATE qnnkit::static)

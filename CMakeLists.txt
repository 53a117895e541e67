cmake_minimum_required(VERSION 3.26)
project(gramian LANGUAGES CXX)

option(GRAMIAN_SANITIZE "Build with the address and undefined-behaviour sanitizers" OFF)

set(CMAKE_CXX_STANDARD 17)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module)
find_package(nanobind CONFIG REQUIRED)

if(GRAMIAN_SANITIZE)
  add_compile_options(-fsanitize=address,undefined -fno-sanitize-recover=all -g1 -O1)
  add_link_options(-fsanitize=address,undefined)
endif()

# Each instruction set gets a shared library of its own, so that the linker can never hand one
# set's copy of an inline function to another. Further arguments are compiler flags.
function(add_native name source)
  nanobind_add_module(${name} NOMINSIZE ${source})
  target_compile_definitions(${name} PRIVATE GRAMIAN_MODULE=${name})
  target_compile_options(${name} PRIVATE -Wall -Wextra -ffp-contract=fast -fno-math-errno ${ARGN})
  install(TARGETS ${name} LIBRARY DESTINATION gramian/_native)
endfunction()

add_native(_text native/libsvm_text.cpp)
add_native(_baseline native/bindings.cpp)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  add_native(_avx2 native/bindings.cpp -mavx2 -mfma)
  add_native(_avx512 native/bindings.cpp -mavx512f -mavx512dq -mavx512vl -mfma)
endif()

cmake_minimum_required(VERSION 3.24...4.0)
project(elsewise LANGUAGES CXX)

option(ELSEWISE_OPENMP "Run on several threads where the compiler has OpenMP" ON)
option(ELSEWISE_WERROR "Treat warnings as errors" OFF)
option(ELSEWISE_SANITIZE "Build with the address and undefined-behaviour sanitizers" OFF)
option(ELSEWISE_BENCHMARKS "Build the C++ benchmarks, which need Google Benchmark" OFF)

set(CMAKE_CXX_STANDARD 17)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)

find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module)
find_package(pybind11 CONFIG REQUIRED)

add_library(elsewise_options INTERFACE)
target_include_directories(elsewise_options INTERFACE cpp)
target_compile_options(elsewise_options INTERFACE
  -Wall -Wextra -Wpedantic -Wshadow -fno-math-errno $<$<BOOL:${ELSEWISE_WERROR}>:-Werror>)

if(ELSEWISE_SANITIZE)
  set(sanitizers -fsanitize=address,undefined,float-cast-overflow -fno-sanitize-recover=all)
  # Tracking the scope of every vector temporary makes a kernel take over ten times as long to build.
  target_compile_options(elsewise_options INTERFACE
    ${sanitizers} -fno-sanitize-address-use-after-scope -fno-omit-frame-pointer)
  target_compile_definitions(elsewise_options INTERFACE _GLIBCXX_ASSERTIONS)
  target_link_options(elsewise_options INTERFACE ${sanitizers})
endif()

find_package(xsimd 14 CONFIG QUIET)
if(xsimd_FOUND)
  target_link_libraries(elsewise_options INTERFACE xsimd)
else()
  execute_process(
    COMMAND "${Python_EXECUTABLE}" -c
      "from importlib.util import find_spec; print(find_spec('pythran').submodule_search_locations[0])"
    OUTPUT_VARIABLE pythran_directory OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
  target_include_directories(elsewise_options SYSTEM INTERFACE "${pythran_directory}")
endif()

if(ELSEWISE_OPENMP)
  find_package(OpenMP COMPONENTS CXX)
endif()
if(OpenMP_CXX_FOUND)
  target_link_libraries(elsewise_options INTERFACE OpenMP::OpenMP_CXX)
else()
  target_compile_options(elsewise_options INTERFACE -Wno-unknown-pragmas)
endif()

file(GLOB core_sources CONFIGURE_DEPENDS cpp/core/*.cpp)
add_library(elsewise_portable OBJECT ${core_sources})
target_link_libraries(elsewise_portable PRIVATE elsewise_options)

# What a program links to get the core. Of an inline function that several objects share, such as a
# member of std::vector, the linker keeps the first copy that it meets. So the objects go from the
# oldest instruction set to the newest, and no caller gets a copy newer than its own.
# tools/check_instruction_sets.py holds a build to that.
add_library(elsewise_core INTERFACE)
target_link_libraries(elsewise_core INTERFACE elsewise_options $<TARGET_OBJECTS:elsewise_portable>)

# Each kernel is compiled once an instruction set.
set(instruction_sets baseline)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  list(APPEND instruction_sets avx2 avx512)
  set(avx2_flags -mavx2 -mfma)
  set(avx512_flags ${avx2_flags} -mavx512f -mavx512cd -mavx512dq -mavx512bw)
  set(baseline_flags -O1) # Few x86 processors lack AVX2, and every build waits for this copy.
  target_compile_definitions(elsewise_options INTERFACE ELSEWISE_X86)
endif()
file(GLOB kernel_sources CONFIGURE_DEPENDS cpp/kernels/*.cpp)
foreach(isa IN LISTS instruction_sets)
  add_library(elsewise_${isa} OBJECT ${kernel_sources})
  target_link_libraries(elsewise_${isa} PRIVATE elsewise_options)
  target_compile_definitions(elsewise_${isa} PRIVATE ELSEWISE_ISA=${isa})
  target_compile_options(elsewise_${isa} PRIVATE ${${isa}_flags})
  target_link_libraries(elsewise_core INTERFACE $<TARGET_OBJECTS:elsewise_${isa}>)
endforeach()
target_sources(elsewise_baseline PRIVATE cpp/families/registry.cpp)

file(GLOB binding_sources CONFIGURE_DEPENDS cpp/bindings/*.cpp)
pybind11_add_module(_core NO_EXTRAS ${binding_sources})
# Most of a binding's compile time goes on pybind11 itself, which one translation unit pays once.
set_target_properties(_core PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
# The bindings only check and pass on arrays, so optimising them further would gain nothing.
target_compile_options(_core PRIVATE -O1)
target_link_libraries(_core PRIVATE elsewise_core)
install(TARGETS _core DESTINATION elsewise/base)

if(ELSEWISE_BENCHMARKS)
  add_subdirectory(bench/cpp)
endif()

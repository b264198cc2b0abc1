cmake_minimum_required(VERSION 3.21)
project(corert LANGUAGES CXX)

option(CORERT_WERROR "Treat compiler warnings as errors" OFF)
option(CORERT_SANITIZE "Build with AddressSanitizer and UBSan" OFF)
set(CORERT_ONEDNN "" CACHE PATH "Prefix of a oneDNN 3.2 or newer to use in place of PyPI's")

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)

find_package(Python REQUIRED COMPONENTS Interpreter Development.Module)
find_package(pybind11 CONFIG REQUIRED)
find_package(OpenMP REQUIRED)

add_compile_options(-Wall -Wextra -Wno-psabi $<$<BOOL:${CORERT_WERROR}>:-Werror>)
if(CORERT_SANITIZE)
  add_compile_options(-fsanitize=address,undefined -fno-sanitize-recover=all -O1 -g1)
  add_link_options(-fsanitize=address,undefined)
endif()
include_directories(native)

set(onednn_prefix "${CORERT_ONEDNN}")
if(NOT onednn_prefix)
  execute_process(
    COMMAND "${Python_EXECUTABLE}" -c
            "from importlib.metadata import files; print(next(f for f in files('onednn-devel-cpu-gomp') if f.name == 'dnnl.h').locate().resolve().parents[1])"
    OUTPUT_VARIABLE onednn_prefix OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
endif()
find_path(onednn_include dnnl.hpp PATHS "${onednn_prefix}/include" NO_DEFAULT_PATH NO_CACHE)
find_library(onednn_library dnnl PATHS "${onednn_prefix}/lib" NO_DEFAULT_PATH NO_CACHE)
if(NOT onednn_include OR NOT onednn_library)
  message(FATAL_ERROR "No oneDNN found. Name its prefix: -Ccmake.define.CORERT_ONEDNN=/prefix")
endif()

file(GLOB module_sources CONFIGURE_DEPENDS native/*.cpp native/onednn/*.cpp)
pybind11_add_module(_native NO_EXTRAS ${module_sources})
target_include_directories(_native SYSTEM PRIVATE "${onednn_include}")
target_link_libraries(_native PRIVATE "${onednn_library}" OpenMP::OpenMP_CXX ${CMAKE_DL_LIBS})
install(TARGETS _native DESTINATION corert)
if(CORERT_ONEDNN)
  set_target_properties(_native PROPERTIES INSTALL_RPATH "${CORERT_ONEDNN}/lib")
else()
  set_target_properties(_native PROPERTIES INSTALL_RPATH "$ORIGIN")
  install(FILES "${onednn_prefix}/lib/libdnnl.so.3" DESTINATION corert)
  install(FILES "${onednn_prefix}/share/doc/onednn/LICENSE"
                "${onednn_prefix}/share/doc/onednn/THIRD-PARTY-PROGRAMS"
          DESTINATION corert/licenses/onednn)
endif()

# The kernels are one library per instruction set, and a process loads exactly one of them.
file(GLOB kernel_sources CONFIGURE_DEPENDS native/kernels/*.cpp)
set(flags_baseline "")
set(flags_avx2 -mavx2 -mfma -mf16c -mbmi -mbmi2 -mpopcnt)
set(flags_avx512 ${flags_avx2} -mavx512f -mavx512bw -mavx512dq -mavx512vl)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  set(CORERT_INSTRUCTION_SETS baseline avx2 avx512 CACHE STRING "Kernel libraries to build")
else()
  set(CORERT_INSTRUCTION_SETS baseline CACHE STRING "Kernel libraries to build")
endif()
# Interleaves the long dependent chains of activations, which GCC does not do on x86 unasked.
set_source_files_properties(native/kernels/epilogue.cpp PROPERTIES
  COMPILE_OPTIONS "$<$<CXX_COMPILER_ID:GNU>:-fschedule-insns;-fsched-pressure>")
foreach(set IN LISTS CORERT_INSTRUCTION_SETS)
  add_library(kernels_${set} MODULE ${kernel_sources})
  target_compile_options(kernels_${set} PRIVATE ${flags_${set}} -ffp-contract=fast -fno-math-errno
                                                -fno-trapping-math -fwrapv -falign-loops=32)
  target_link_libraries(kernels_${set} PRIVATE OpenMP::OpenMP_CXX)
  install(TARGETS kernels_${set} DESTINATION corert)
endforeach()

find_package(benchmark REQUIRED)
find_package(OpenMP REQUIRED COMPONENTS CXX)

add_executable(elsewise_bench kernels.cpp limits.cpp projections.cpp)
target_link_libraries(elsewise_bench PRIVATE elsewise_core benchmark::benchmark_main)

# Linked after the core and oldest first, for the reason given beside the kernels.
foreach(isa IN LISTS instruction_sets)
  add_library(elsewise_operations_${isa} STATIC operations.cpp)
  target_link_libraries(elsewise_operations_${isa} PRIVATE elsewise_options)
  target_compile_definitions(elsewise_operations_${isa} PRIVATE ELSEWISE_ISA=${isa})
  target_compile_options(elsewise_operations_${isa} PRIVATE ${${isa}_flags})
  target_link_libraries(elsewise_bench PRIVATE elsewise_operations_${isa})
endforeach()

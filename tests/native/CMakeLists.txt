# Test builds of the kernels, each under its own operator namespace. The tests build them on demand.
set(SANITIZERS -fsanitize=address,undefined -fno-sanitize-recover=all)
list(TRANSFORM OPS_SOURCES PREPEND ${PROJECT_SOURCE_DIR}/)
list(TRANSFORM CPU_SOURCES PREPEND ${PROJECT_SOURCE_DIR}/)

add_library(sanitized_ops OBJECT ${OPS_SOURCES})
target_compile_options(sanitized_ops PUBLIC -O1 -g1 ${SANITIZERS} -fno-sanitize-address-use-after-scope)
target_link_options(sanitized_ops PUBLIC ${SANITIZERS})
target_link_libraries(sanitized_ops PUBLIC common)

function(add_test_library name)
  add_library(${name} MODULE ${PROJECT_SOURCE_DIR}/csrc/ops/cpu_library.cpp ${ARGN})
  target_compile_definitions(${name} PRIVATE SBNP_NAMESPACE=${name})
  target_link_libraries(${name} PRIVATE sanitized_ops)
endfunction()

add_test_library(sbnp_sanitized ${CPU_SOURCES} ${PROJECT_SOURCE_DIR}/csrc/cpu/table.cpp)

add_test_library(sbnp_emulated emulated.cpp)
target_include_directories(sbnp_emulated PRIVATE shim)

# The CUDA driver is loaded at run time, so only the checksum kernel needs a compiler for GPUs.
weft_library(weft_gpu gpu)
weft_export_folder(weft_gpu client)
target_link_libraries(weft_gpu PUBLIC weft_common PRIVATE ${CMAKE_DL_LIBS})

# Compiles the kernel with the given command, and embeds it as WEFT_KERNEL_<kind>.
function(weft_kernel_image kind)
  set(source ${CMAKE_CURRENT_SOURCE_DIR}/gpu/checksum_kernel)
  set(image ${CMAKE_CURRENT_BINARY_DIR}/checksum_kernel.${kind})
  add_custom_command(OUTPUT ${image}
    COMMAND ${ARGN} -std=c++17 -O3 -I ${PROJECT_SOURCE_DIR} ${source}.cu -o ${image}
    DEPENDS ${source}.cu ${source}.h gpu/xxh3.h VERBATIM)
  string(TOUPPER ${kind} kind)
  set_property(SOURCE gpu/kernel_module.cc APPEND PROPERTY OBJECT_DEPENDS ${image})
  set_property(SOURCE gpu/kernel_module.cc APPEND
    PROPERTY COMPILE_DEFINITIONS WEFT_KERNEL_${kind}="${image}")
endfunction()

find_program(WEFT_NVCC nvcc PATHS /usr/local/cuda/bin DOC "CUDA's compiler, or OFF")
if(WEFT_NVCC)
  # Machine code serves all GPUs of its major version, and PTX serves those yet to come.
  execute_process(COMMAND ${WEFT_NVCC} --list-gpu-code OUTPUT_VARIABLE known)
  string(REGEX MATCHALL "sm_[0-9]+" targets "${known}")
  list(FILTER targets INCLUDE REGEX "^sm_([89]|[1-9][0-9])0$")
  list(TRANSFORM targets REPLACE "sm_(.+)" "-gencode=arch=compute_\\1,code=sm_\\1")
  weft_kernel_image(fatbin ${WEFT_NVCC} -fatbin -gencode=arch=compute_80,code=compute_80 ${targets})
endif()

execute_process(COMMAND ${CMAKE_CXX_COMPILER} --print-targets OUTPUT_VARIABLE known)
if(known MATCHES nvptx64)
  weft_kernel_image(ptx ${CMAKE_CXX_COMPILER} -x cuda -S --cuda-device-only --cuda-gpu-arch=sm_80
    --cuda-path=${CMAKE_CURRENT_BINARY_DIR}/none -nocudainc -nocudalib --cuda-feature=+ptx70
    -include __clang_cuda_builtin_vars.h)
  if(NOT WEFT_NVCC)
    message(NOTICE "No CUDA toolkit: machine code for GPUs is left out. The checksum kernel is "
      "built as PTX, which the driver compiles at first use.")
  endif()
elseif(NOT WEFT_NVCC)
  message(NOTICE "No CUDA toolkit, and Clang cannot compile for GPUs: the checksum kernel is left "
    "out, and with it the direct path to GPU memory. Bytes for a GPU will be staged.")
endif()

# llama-cpp-python forces llama.cpp's `common` library on, and never loads it.
set(LLAMA_BUILD_COMMON OFF)

# Shortens llama.cpp's build. CMake includes this file just after llama.cpp's project() call. ggml,
# which does the arithmetic, keeps its upstream compiler flags.

# Only llama.cpp's own programs use its common library. llama-cpp-python forces the option on in
# CMake's cache, and this normal variable shadows that.
set(LLAMA_BUILD_COMMON OFF)

# Compiles the matching sources as one translation unit, so that their headers are parsed once.
function(draftdeck_join name level)
    list(TRANSFORM ARGN PREPEND "${PROJECT_SOURCE_DIR}/src/")
    file(GLOB sources ${ARGN})
    set_source_files_properties(${sources} TARGET_DIRECTORY llama PROPERTIES HEADER_FILE_ONLY ON)
    list(TRANSFORM sources REPLACE "^.+$" "#include \"\\0\"\n")
    set(joined "${PROJECT_BINARY_DIR}/joined/${name}.cpp")
    file(WRITE "${joined}" ${sources})
    target_sources(llama PRIVATE "${joined}")
    set_source_files_properties("${joined}" TARGET_DIRECTORY llama
        PROPERTIES COMPILE_OPTIONS ${level})
endfunction()

function(draftdeck_shorten)
    # Code that runs on every forward pass, and the tokenizer.
    draftdeck_join(passes -O2 llama-batch.cpp llama-context.cpp llama-graph.cpp llama-memory*.cpp
        llama-kv-cache.cpp llama-kv-cache-iswa.cpp llama-kv-cache-?sa*.cpp)
    draftdeck_join(text -O2 llama-vocab.cpp unicode.cpp)
    # Code that runs when a model loads.
    draftdeck_join(loading -O1 llama.cpp llama-arch.cpp llama-model.cpp llama-model-loader.cpp)
    # Tables, and code that draftdeck calls once or never.
    draftdeck_join(rare -O0 unicode-data.cpp llama-adapter.cpp llama-chat.cpp llama-grammar.cpp
        llama-model-saver.cpp llama-quant.cpp llama-sampler.cpp)
    # The rest mostly builds each architecture's graph, which happens when the batch shape changes.
    target_compile_options(llama PRIVATE -O1)
    set_target_properties(llama PROPERTIES UNITY_BUILD_BATCH_SIZE 48)
endfunction()

# libmtmd only builds the image encoders' graphs, apart from the code that resizes a picture.
function(draftdeck_shorten_mtmd)
    if(TARGET mtmd)
        get_target_property(folder mtmd SOURCE_DIR)
        target_compile_options(mtmd PRIVATE -O0)
        set_target_properties(mtmd PROPERTIES UNITY_BUILD_BATCH_SIZE 48)
        set_source_files_properties("${folder}/mtmd-image.cpp" TARGET_DIRECTORY mtmd
            PROPERTIES COMPILE_OPTIONS -O2)
    endif()
endfunction()

cmake_language(DEFER CALL draftdeck_shorten)
# llama-cpp-python adds libmtmd itself, after llama.cpp's own folder.
cmake_language(DEFER DIRECTORY "${CMAKE_SOURCE_DIR}" CALL draftdeck_shorten_mtmd)

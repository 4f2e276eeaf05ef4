include(CheckLanguage)
check_language(CXX)
if(NOT CMAKE_CXX_COMPILER OR CMAKE_CROSSCOMPILING)
    return()
endif()
enable_language(CXX)

xfetch_add_test(cxx SOURCES header.cc LIBRARIES xfetch::url_static)
set_target_properties(test-cxx PROPERTIES CXX_STANDARD 17 CXX_EXTENSIONS OFF)

# The xfetch command. A parent project that installs nothing of ours builds it only on request.
file(GLOB sources CONFIGURE_DEPENDS *.c)
xfetch_add_objects(xf_command_objects EXCLUDE_FROM_ALL ${sources})
add_executable(xfetch-command $<TARGET_OBJECTS:xf_command_objects>)
target_link_libraries(xfetch-command PRIVATE xfetch-url xf_net xf_base)
set_target_properties(xfetch-command PROPERTIES OUTPUT_NAME xfetch)

if(XFETCH_INSTALL)
    file(RELATIVE_PATH libraries ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR})
    set_property(TARGET xfetch-command APPEND PROPERTY INSTALL_RPATH
                 $<IF:$<PLATFORM_ID:Darwin>,@loader_path,$ORIGIN>/${libraries})
    install(TARGETS xfetch-command COMPONENT xfetch-url)
    install(FILES xfetch.1 DESTINATION ${CMAKE_INSTALL_MANDIR}/man1 COMPONENT xfetch-url)
elseif(NOT top_level)
    set_target_properties(xfetch-command PROPERTIES EXCLUDE_FROM_ALL ON)
endif()

# Runs while installing. The pages link to files of the checkout, which get other places here.

# ampc_relink(FOLDER FROM TO...) makes the links to ../FROM in the pages of FOLDER lead to TO.
# FOLDER and TO are relative to the prefix, or absolute.
function(ampc_relink folder)
  get_filename_component(prefix "${CMAKE_INSTALL_PREFIX}/" ABSOLUTE)
  get_filename_component(folder "${folder}" ABSOLUTE BASE_DIR "${prefix}")
  file(GLOB pages "$ENV{DESTDIR}${folder}/*.md")
  while(ARGN)
    list(POP_FRONT ARGN from to)
    get_filename_component(to "${to}" ABSOLUTE BASE_DIR "${prefix}")
    file(RELATIVE_PATH to "${folder}" "${to}")
    foreach(page IN LISTS pages)
      file(READ "${page}" text)
      string(REPLACE "](../${from}" "](${to}" text "${text}")
      file(WRITE "${page}" "${text}")
    endforeach()
  endwhile()
endfunction()

scdoc = find_program('scdoc')
foreach page : ['tracectl.1', 'tracectld.8', 'tracectld.conf.5']
  custom_target(input: page + '.scd', output: page, command: scdoc, feed: true, capture: true,
    install: true, install_dir: get_option('mandir') / 'man' + page.split('.')[-1])
endforeach

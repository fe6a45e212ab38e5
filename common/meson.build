subdir('base')
subdir('record/pt')
subdir('image')
subdir('unwind')

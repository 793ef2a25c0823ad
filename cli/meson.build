muster = executable('muster', 'flags.c', 'main.c', dependencies: [common], install: true)

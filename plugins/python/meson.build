python = import('python').find_installation(required: get_option('python'))
if not python.found()
  subdir_done()
endif

python.install_sources(
  'sono/__init__.py',
  'sono/_arrays.py',
  'sono/_library.py',
  'sono/_quote.py',
  'sono/_result.py',
  'sono/_run.py',
  'sono/py.typed',
  subdir: 'sono',
)
python.install_sources('../../core/link/python/sono_link.py')

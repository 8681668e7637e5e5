"""Prediction with only NumPy, Pillow and a model's runtime. It is the source of predict.py.

`pipelines export` joins the modules that a model needs into one script. So a module here imports
nothing from the rest of the project, imports its siblings only by `from ... import NAME` at the
top, defines no name that a sibling defines, and runs on Python 3.10.
"""

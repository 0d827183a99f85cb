{% macro find(file, pattern) -%}
{{ load_file_regex(load_file="../../" + file, regex_pattern=pattern, from_recipe_dir=True).group(1) }}
{%- endmacro %}

package:
  name: tensorlith
  version: {{ find("include/tensorlith/common.h", 'define TL_VERSION "(.*)"') }}

source:
  git_url: ../..

build:
  script: {{ PYTHON }} -m pip install . --no-deps --no-build-isolation
  entry_points:
    - tensorlith = _tensorlith_command:main

requirements:
  build:
    - {{ compiler("c") }}
    - {{ stdlib("c") }}
    - cmake
    - ninja
  host:
    - python
    - pip
    - scikit-build-core
    - numpy >=2.0
    # The rows of environment.yml that name a library. Each brings its own run-time requirement.
    {% for row in find("environment.yml", "(?s)dependencies:(.*)").splitlines() %}
    {% set cells = row.split() %}
    {% if cells[:1] == ["-"] and cells[4] != "-" %}
    - {{ cells[1] }}
    {% endif %}
    {% endfor %}
  run:
    - python
    - ml_dtypes >=0.5

test:
  source_files:
    - tests/installed/main_job.py
  commands:
    - python tests/installed/main_job.py

about:
  summary: {{ find("pyproject.toml", 'description = "(.*)"') }}

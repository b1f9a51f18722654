load_from:
  - python_module:
      module_name: eval_pipeline.orchestration.location
      location_name: eval-pipeline

name: towpath

# The flows are installed with the package. With no step here, Prefect would copy the worker's folder for each run.
pull:
- prefect.deployments.steps.set_working_directory: {directory: .}

deployments:  # written by `towpath sync` from deployments/*.yaml
- name: customers
  description: Gzip CSV exports of customers become a typed table, without names and addresses.
  tags: []
  entrypoint: towpath.flows.load_files.load_files
  work_pool:
    name: towpath
  schedules:
  - cron: '*/10 * * * *'
    timezone: Asia/Tokyo
    active: true
  parameters:
    pipeline:
      name: customers
      description: Gzip CSV exports of customers become a typed table, without names and addresses.
      schedule: '*/10 * * * *'
      timezone: Asia/Tokyo
      alert: alerts
      source:
        store: landing
        path: data/
      format:
        null_values:
        - 'NULL'
      columns:
      - name: customer_id
        type: string
      - name: customer_name
        type: string
      - name: gender_cd
        type: string
      - name: gender
        type: string
      - name: birth_day
        type: date
      - name: age
        type: integer
      - name: postal_cd
        type: string
      - name: address
        type: string
      - name: application_store_cd
        type: string
      - name: application_date
        type: string
      - name: status_cd
        type: string
      filters:
      - drop:
        - customer_name
        - address
      checks:
        non_null:
        - customer_id
        unique_key:
        - customer_id
      destination:
        database: warehouse
        table: raw.customers
        mode: replace
        location: us-central1

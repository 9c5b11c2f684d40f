# The whole platform on one Docker host; docs/operations.md says how to start it. No password has a default.
name: poet

x-image: &image
  image: poet
  build: {context: .., dockerfile: infra/Dockerfile}
  restart: unless-stopped
  init: true

x-s3: &s3
  AWS_ENDPOINT_URL: http://s3:8333
  AWS_ACCESS_KEY_ID: poet
  AWS_SECRET_ACCESS_KEY: ${S3_SECRET:?run infra/make-env}
  AWS_DEFAULT_REGION: us-east-1

x-worker: &worker
  <<: *image
  command: ray start --address=ray-head:6379 --block
  environment:
    <<: *s3
    RAY_AUTH_TOKEN: ${RAY_AUTH_TOKEN:?run infra/make-env}
  shm_size: 4gb
  depends_on: [ray-head]

services:
  postgres:
    image: postgres:17
    restart: unless-stopped
    environment:
      POSTGRES_USER: poet
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?run infra/make-env}
    configs: [{source: databases, target: /docker-entrypoint-initdb.d/databases.sql}]
    volumes: [postgres:/var/lib/postgresql/data]
    healthcheck:
      test: pg_isready --host 127.0.0.1 --username poet
      interval: 5s

  s3:
    image: chrislusf/seaweedfs:4.18
    restart: unless-stopped
    # Only the S3 port leaves the container.
    command: >-
      server -dir=/data -ip=127.0.0.1 -ip.bind=127.0.0.1 -master.telemetry=false -volume.max=0
      -s3 -s3.ip.bind=0.0.0.0 -s3.port=8333 -s3.port.iceberg=0 -s3.config=/etc/identities.json
    environment:
      WEED_JWT_FILER_SIGNING_KEY: ${S3_INNER_KEY:?run infra/make-env}
      WEED_JWT_FILER_SIGNING_READ_KEY: ${S3_INNER_KEY:?run infra/make-env}
    configs: [{source: identities, target: /etc/identities.json}]
    volumes: [s3:/data]
    ports: ["127.0.0.1:8333:8333"]

  bucket:
    <<: *image
    restart: on-failure
    command: [python, -c, "import s3fs; s3fs.S3FileSystem().makedirs('poet', exist_ok=True)"]
    environment: *s3
    depends_on: [s3]

  mlflow:
    <<: *image
    command: >-
      mlflow server --host 0.0.0.0 --workers 2 --app-name basic-auth --artifacts-destination s3://poet/mlflow
      --allowed-hosts mlflow:5000,localhost:5000,127.0.0.1:5000
    environment:
      <<: *s3
      MLFLOW_BACKEND_STORE_URI: postgresql+psycopg2://poet:${POSTGRES_PASSWORD}@postgres/mlflow
      MLFLOW_AUTH_CONFIG_PATH: /etc/mlflow-users.ini
      MLFLOW_AUTH_ADMIN_PASSWORD: ${MLFLOW_PASSWORD:?run infra/make-env}
      MLFLOW_FLASK_SERVER_SECRET_KEY: ${MLFLOW_SESSION_KEY:?run infra/make-env}
      MLFLOW_SERVER_ENABLE_JOB_EXECUTION: "false"
    configs: [{source: mlflow-users, target: /etc/mlflow-users.ini}]
    ports: ["127.0.0.1:5000:5000"]
    depends_on:
      postgres: {condition: service_healthy}
      bucket: {condition: service_completed_successfully}

  prefect:
    <<: *image
    command: prefect server start --host 0.0.0.0
    environment:
      PREFECT_SERVER_DATABASE_CONNECTION_URL: postgresql+asyncpg://poet:${POSTGRES_PASSWORD}@postgres/prefect
      PREFECT_SERVER_API_AUTH_STRING: poet:${PREFECT_PASSWORD:?run infra/make-env}
      PREFECT_SERVER_API_CORS_ALLOWED_ORIGINS: http://127.0.0.1:4200
      PREFECT_SERVER_UI_API_URL: http://127.0.0.1:4200/api
      PREFECT_SERVER_UI_STATIC_DIRECTORY: /home/poet/prefect-ui
      PREFECT_SERVER_UI_SHOW_PROMOTIONAL_CONTENT: "false"
    ports: ["127.0.0.1:4200:4200"]
    healthcheck:
      test: wget --quiet --output-document=- http://127.0.0.1:4200/api/health
      interval: 5s
      start_period: 60s
    depends_on:
      postgres: {condition: service_healthy}

  # The flows run here, since a Ray driver must be on one of the cluster's nodes.
  ray-head:
    <<: *image
    user: ${POET_UID:?run infra/make-env}
    command: [sh, -c, "ray start --head --num-cpus=0 --include-dashboard=false && exec python -m flows"]
    environment:
      <<: *s3
      POET_STORAGE: s3://poet
      RAY_ADDRESS: auto
      RAY_AUTH_TOKEN: ${RAY_AUTH_TOKEN:?run infra/make-env}
      MLFLOW_TRACKING_URI: http://mlflow:5000
      MLFLOW_TRACKING_USERNAME: poet
      MLFLOW_TRACKING_PASSWORD: ${MLFLOW_PASSWORD}
      POET_MLFLOW_UI: http://127.0.0.1:5000
      PREFECT_API_URL: http://prefect:4200/api
      PREFECT_API_AUTH_STRING: poet:${PREFECT_PASSWORD}
    volumes: ["${POET_WORKSPACE:?run infra/make-env}:/workspace"]
    shm_size: 4gb
    depends_on:
      prefect: {condition: service_healthy}
      mlflow: {condition: service_started}

  ray-worker:
    <<: *worker
    deploy: {replicas: 2}

  ray-gpu-worker:
    <<: *worker
    profiles: [gpu]
    deploy:
      resources:
        reservations:
          devices: [{driver: nvidia, count: all, capabilities: [gpu]}]

configs:
  databases:
    content: CREATE DATABASE mlflow; CREATE DATABASE mlflow_users; CREATE DATABASE prefect;
  identities:
    content: >-
      {"identities": [{"name": "poet", "actions": ["Admin", "Read", "Write", "List", "Tagging"],
      "credentials": [{"accessKey": "poet", "secretKey": "${S3_SECRET}"}]}]}
  mlflow-users:
    content: |
      [mlflow]
      database_uri = postgresql+psycopg2://poet:${POSTGRES_PASSWORD}@postgres/mlflow_users
      admin_username = poet
      default_permission = NO_PERMISSIONS
      auth_cache_ttl_seconds = 60

volumes:
  postgres:
  s3:

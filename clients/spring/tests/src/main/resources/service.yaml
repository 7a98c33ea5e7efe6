server:
  address: 127.0.0.1
  port: 0
  tomcat.threads: { max: 400, min-spare: 250 }
  tomcat.relaxed-query-chars: ['"', '\']
logging.level.root: warn
spring:
  main.banner-mode: "off"
  task.execution.pool.core-size: 50
  servlet.multipart: { resolve-lazily: true, max-file-size: -1, max-request-size: -1 }
  datasource:
    url: jdbc:postgresql://${PGHOST}:${PGPORT}/${PGDATABASE}?sslmode=disable
    username: ${PGUSER}
    hikari: { maximum-pool-size: 5, connection-timeout: 180000 }
idempotency: { lease: 2s, timeout: 3m, skip: /skipped }
---
spring.config.activate.on-profile: "off"
idempotency.enabled: false
---
spring.config.activate.on-profile: webhook
idempotency.ttl: 30d
---
spring.config.activate.on-profile: strict
idempotency: { required: true, ttl: 1s }
---
spring.config.activate.on-profile: pooled
spring.datasource.hikari.data-source-properties.prepareThreshold: 0

# A one-node Kafka on localhost:9092, for the examples and for `freshrank demo --kafka localhost:9092`.
services:
  kafka:
    image: apache/kafka:4.1.2
    ports:
      - 127.0.0.1:9092:9092

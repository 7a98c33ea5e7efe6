CREATE TABLE charges (
    id      bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    user_id text NOT NULL,
    amount  bigint NOT NULL,
    capture text NOT NULL
);

// Puts pay.go, or with -lease lease.go, at the command of test_drivers.py. Given an address, it
// serves handler.go there.
package main

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"log"
	"net/http"
	"os"
	"strconv"
	"strings"
	"time"

	"payments"

	"github.com/jackc/pgx/v5/pgxpool"
)

var lease = flag.Duration("lease", 0, "pay through the store, under a lease of this length")
var then = flag.String("then", "", "die or fail once the store has committed")

func payLeased(ctx context.Context, db *pgxpool.Pool, user, key string, amount int64) (payments.Answer, error) {
	claim := payments.Claim{Scope: "pay:" + user, Key: key, Request: map[string]int64{"amount": amount}, Lease: *lease}
	return payments.Leased(ctx, db, claim, func(ctx context.Context) (map[string]string, error) {
		response, err := payments.Store{Pool: db}.Pay(ctx, user, amount)
		switch *then {
		case "die":
			os.Exit(1)
		case "fail":
			_, err = db.Exec(ctx, "SELECT 1 / 0")
		}
		return response, err
	})
}

func pay(ctx context.Context, db *pgxpool.Pool, user, key, digits string) (string, error) {
	amount, err := strconv.ParseInt(digits, 10, 64)
	if err != nil {
		return "", err
	}
	recipe := payments.Pay
	if *lease > 0 {
		recipe = payLeased
	}
	answer, err := recipe(ctx, db, user, key, amount)
	if err != nil {
		return "", err
	}
	response, err := json.Marshal(answer.Response)
	return answer.Outcome + "\t" + string(response), err
}

func obey(ctx context.Context, db *pgxpool.Pool, words []string) (reply string, err error) {
	switch words[0] {
	case "pay":
		return pay(ctx, db, words[1], words[2], words[3])
	case "autocommit":
		_, err = db.Exec(ctx, "SELECT idem_begin('autocommit')")
	case "uncast":
		_, err = db.Exec(ctx, "SELECT idem_once('uncast', $1)", "a string")
	case "cast":
		_, err = db.Exec(ctx, "SELECT idem_once('cast', ttl => $1), idem_release('cast', token => $2)",
			time.Hour, "00000000-0000-0000-0000-000000000000")
	}
	return "done", err
}

func main() {
	flag.Parse()
	ctx := context.Background()
	// A recipe that needed a second connection would hang.
	db, err := pgxpool.New(ctx, "pool_max_conns=1")
	if err != nil {
		log.Fatal(err)
	}
	if flag.NArg() > 0 {
		userOf := func(r *http.Request) string { return r.Header.Get("X-User") }
		log.Fatal(http.ListenAndServe(flag.Arg(0), payments.Handler(db, userOf)))
	}
	for lines := bufio.NewScanner(os.Stdin); lines.Scan(); {
		reply, err := obey(ctx, db, strings.Split(lines.Text(), "\t"))
		var failure interface{ SQLState() string }
		if errors.As(err, &failure) {
			reply = "error\t" + failure.SQLState()
		} else if err != nil {
			log.Fatal(err)
		}
		fmt.Println(reply)
	}
}
